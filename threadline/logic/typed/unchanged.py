"""Edits of a value that was validated already. What a person leaves as it was must not be validated twice."""

from typing import Any

from threadline.journal import tags
from threadline.journal.values import same
from threadline.logic.typed.exact import Unsavable, inside


def with_unchanged(saved: Any, unedited: Any, edited: Any) -> Any:
    """`edited`, with the saved form of each part that the edit left alone.

    `unedited` and `edited` are what validation made of the value as it was shown, and as it came back.
    """
    if same(unedited, edited):
        return saved
    forms = (saved, unedited, edited)
    if all(isinstance(form, dict) and not tags.is_wrapped(form) for form in forms):
        if tags.tag_of(saved) not in (None, tags.AS_IS):  # a subclass, whose own fields validation has dropped
            edited = saved | {key: item for key, item in edited.items() if key != tags.TAG}
        parts = {
            key: with_unchanged(saved[key], unedited[key], item) if key in saved and key in unedited else item
            for key, item in edited.items()
        }
        return {key: saved[key] for key in (tags.TAG, tags.PRIVATE) if key in saved} | parts
    if not all(isinstance(form, list) for form in forms) or len(saved) != len(unedited):
        return edited
    unused = list(range(len(saved)))
    origins: dict[int, int] = {}
    for in_place in (True, False):
        for place, item in enumerate(edited):
            nearby = [place] * (place in unused) if in_place else unused
            if place not in origins and (found := [at for at in nearby if same(unedited[at], item)]):
                origins[place] = found[0]
                unused.remove(found[0])
    if len(changed := [place for place in range(len(edited)) if place not in origins]) == len(unused):
        origins |= dict(zip(changed, unused, strict=True))
    return [
        with_unchanged(saved[origins[place]], unedited[origins[place]], item) if place in origins else item
        for place, item in enumerate(edited)
    ]


def check_edit(saved: Any, given: Any, result: Any) -> None:
    """Refuse an edit of a subclass's own field, which validation as the declared class passes over."""
    forms = (saved, given, result)
    if all(isinstance(form, list) for form in forms) and len(saved) == len(given) == len(result):
        for index, items in enumerate(zip(*forms, strict=True)):
            inside(index, check_edit, *items)
    elif all(isinstance(form, dict) and not tags.is_wrapped(form) for form in forms):
        for key in saved.keys() & given.keys() & result.keys():
            is_subclass = tags.tag_of(saved) not in (None, tags.AS_IS)
            if is_subclass and saved[key] is result[key] and not same(tags.untagged(saved[key]), given[key]):
                raise Unsavable(f'is a {saved[tags.TAG]}. To change its "{key}", give an instance of that class')
            inside(key, check_edit, saved[key], given[key], result[key])
