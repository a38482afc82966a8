"""The browser console: goals drawn on the live picture, jogging, and what they leave on disk."""
