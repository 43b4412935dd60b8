# The hooks run the tools in .venv, so they have the versions that CI has. CONTRIBUTING.md has the set-up.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi, jupyter]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, pyi, jupyter, markdown]
      - id: lint-imports
        name: imports point one way
        entry: .venv/bin/lint-imports
        language: system
        files: ^(tcup/|trainables/|\.importlinter$)
        pass_filenames: false
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^(tcup|trainables)/
        pass_filenames: false
