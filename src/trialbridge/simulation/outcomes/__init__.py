"""Scenarios for `transport` whose outcomes are not simple means."""
