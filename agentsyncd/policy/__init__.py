"""Who may have which session. Pure: facts in, a decision and its reason out."""
