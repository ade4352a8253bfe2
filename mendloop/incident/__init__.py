"""What the incident commands and the console both know and do. Nothing here prints."""
