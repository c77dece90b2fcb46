"""What a search can vary: releases, packages or commits."""
