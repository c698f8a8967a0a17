"""Verbatim's pytest plugin. These are the types of the `verbatim` fixture."""

from .calls import Calls, Message, ModelCall, Request, ToolCall, ToolResult, Usage

__all__ = ["Calls", "Message", "ModelCall", "Request", "ToolCall", "ToolResult", "Usage"]
