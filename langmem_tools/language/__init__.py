"""Reading English: words, dates, spellings and the wording of a request."""
