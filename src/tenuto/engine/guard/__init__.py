"""Noticing that training has gone wrong, and finding out why."""
