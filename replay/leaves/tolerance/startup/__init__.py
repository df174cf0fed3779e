"""What a replayed script's Python loads when it imports torch. These import each other by their bare names."""
