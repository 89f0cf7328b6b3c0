"""Every verdict, table, figure and page, whoever asks for it. Private."""
