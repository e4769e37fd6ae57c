"""Finds secrets, personal data and signs of identity in text. Changes nothing."""
