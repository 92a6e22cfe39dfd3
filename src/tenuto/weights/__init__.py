"""Reading other tools' weights safely, and loading them strictly."""
