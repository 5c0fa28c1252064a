"""What every engine shares: settings, seeds, transitions, returns, fitted functions and intervals."""
