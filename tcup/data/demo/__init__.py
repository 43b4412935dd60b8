"""A generated corpus in MultiWOZ's format, which lets everything run without a download."""

from tcup.data.demo.generator import demo_archive, demo_corpus, write_demo_archive

__all__ = ["demo_archive", "demo_corpus", "write_demo_archive"]
