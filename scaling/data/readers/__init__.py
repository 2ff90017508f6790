"""Readers of users' files. Each only lists a source's images and labels."""
