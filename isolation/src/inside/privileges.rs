//! Gives up every privilege, for the calling thread and all that it starts.

use std::io;

use rustix::thread::{
    CapabilitiesSecureBits as SecureBits, CapabilitySet, CapabilitySets, capabilities,
    remove_capability_from_bounding_set, set_capabilities, set_capabilities_secure_bits, set_no_new_privs,
};

/// Afterwards no exec gives a capability back, not even to user 0.
pub(super) fn drop_all() -> io::Result<()> {
    set_no_new_privs(true)?;
    set_capabilities_secure_bits(
        SecureBits::NO_ROOT
            | SecureBits::NO_ROOT_LOCKED
            | SecureBits::NO_SETUID_FIXUP
            | SecureBits::NO_SETUID_FIXUP_LOCKED
            | SecureBits::KEEP_CAPS_LOCKED
            | SecureBits::NO_CAP_AMBIENT_RAISE
            | SecureBits::NO_CAP_AMBIENT_RAISE_LOCKED,
    )?;
    // Init holds every capability that this kernel knows, which may be more than have names here.
    let held = capabilities(None)?.permitted.bits();
    for bit in (0..u64::BITS).map(|number| 1 << number).filter(|bit| held & bit != 0) {
        remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(bit))?;
    }
    // This empties the ambient set too.
    limit_thread(CapabilitySet::empty())
}

/// Leaves the calling thread only these capabilities.
pub(super) fn limit_thread(kept: CapabilitySet) -> io::Result<()> {
    Ok(set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?)
}
