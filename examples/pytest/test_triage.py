import pytest
from triage import triage


@pytest.mark.verbatim
def test_a_crash_is_a_bug(verbatim):
    assert "bug" in triage("It crashes on start").lower()
    [call] = verbatim.model_calls
    assert "crashes" in call.messages[-1].text
