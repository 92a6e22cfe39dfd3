"""StyleTTS 2, and Kokoro, which is its speaking half."""
