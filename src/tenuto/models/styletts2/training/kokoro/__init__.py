"""StyleTTS 2's training for Kokoro, which has packs in place of style encoders, and no aligner."""
