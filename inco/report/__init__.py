"""What a person sees: the terminal and the job's folder."""
