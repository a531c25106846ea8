"""Times the public calls beside their peers. See docs/performance.md."""
