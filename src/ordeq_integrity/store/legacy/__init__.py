"""Converts what older versions wrote."""
