"""Multiple-choice reading comprehension over dialogues."""
