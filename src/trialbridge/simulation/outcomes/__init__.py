"""Scenarios whose outcomes are not simple means."""
