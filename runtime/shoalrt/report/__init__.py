"""The pages for people: each recording's report, and the index of them all."""
