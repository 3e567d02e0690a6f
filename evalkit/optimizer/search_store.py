"""Persistence of search state: the finished trials and proposals, and the uses of held-out cases."""

from collections.abc import Iterator
from contextlib import contextmanager

from evalkit.optimizer.definitions import SearchState
from evalkit.store.directory import Store
from evalkit.store.documents import DocumentStore


class SearchStore:
    """The current state of one search. Each update is written to disk before the next call is made."""

    def __init__(self, store: Store, initial_state: SearchState) -> None:
        self._store = store
        self._documents = DocumentStore(store, "search", SearchState)
        self.state = initial_state

    @contextmanager
    def acquire_search(self) -> Iterator[None]:
        """Lock the search, and load its stored state if it has one."""
        busy_message = "The same search is already running in another process or thread. Wait for it to end."
        with self._documents.lock_document(self.state.search_id, busy_message):
            self.state = self._documents.find_document(self.state.search_id) or self.state
            yield

    def update_state(self, **changes: object) -> None:
        """Replace fields of the state, and store it."""
        state = self.state.replace(**changes)
        self._documents.write_document(state.search_id, state)
        self.state = state

    def record_holdout_use(self) -> None:
        """Set `look` to 1 plus the number of this prompt's searches that have used any of these held-out cases."""
        held_out_keys = set(self.state.held_out_keys)
        with self._store.lock():
            earlier_use_count = sum(
                search.look > 0
                and search.slug == self.state.slug
                and not held_out_keys.isdisjoint(search.held_out_keys)
                for search in self._documents.list_documents()
            )
            self.update_state(look=1 + earlier_use_count)
