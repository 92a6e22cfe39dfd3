"""VITS voices from and to other tools' files."""
