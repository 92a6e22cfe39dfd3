"""Around the step: stages and epochs, the budget, the rehearsal, evaluation and recovery."""
