"""The tuning service. It installs as `metasched.server`, so its own imports are relative."""
