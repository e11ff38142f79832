"""The deep GP of Damianou and Lawrence (2013), with its collapsed bound."""
