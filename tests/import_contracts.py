"""A contract for import-linter. Its own `protected` contract would have to be repeated for every folder."""

from importlinter import Contract, ContractCheck, fields, output


class UsedThroughExports(Contract):
    """From outside a folder of one of `packages`, only that folder's `__init__.py` is imported."""

    packages = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        breaches = [
            f"{importer} imports {inner}; import from {folder}, and export the name there"
            for package in self.packages
            for folder in graph.find_children(package)
            for inner in graph.find_descendants(folder)
            for importer in graph.find_modules_that_directly_import(inner)
            if not f"{importer}.".startswith(f"{folder}.")
        ]
        return ContractCheck(kept=not breaches, metadata={"breaches": sorted(breaches)})

    def render_broken_contract(self, check):
        for breach in check.metadata["breaches"]:
            output.print_error(breach, bold=False)
