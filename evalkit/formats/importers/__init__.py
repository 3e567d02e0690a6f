"""Importers of runs that other tools produced. They only parse: no code that a file references is loaded or called.

To add an importer for a tool:

1. Create a module in this package. `lm_eval.py` is a short example.
2. Write a function `(content, source_name, run_name) -> list[ImportedRun]` that returns an empty list if `content`
   is not in the tool's format. Otherwise it builds one `ImportedCall` per app call, each with its `ImportedScore`
   values, and passes them with `create_run_record(...)` to `build_run_from_calls`. All four are in `base.py`.
3. Add the function to the tuple in `dispatch.py` for its type of `content`: a zip archive, a JSON or YAML document,
   or a table. A new file extension also goes in `RUN_EXTENSIONS` in `readers/dispatch.py`.
4. Add tests to `tests/formats/test_logs.py`.

`dispatch.py` applies score directions, and converts errors such as `KeyError` to `DataFormatError`. Every entry point
(`ws.import_run`, `ws.compare` with a path, the CLI and MCP) then accepts the new format.
"""
