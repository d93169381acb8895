"""Notebook 15's panel: type a post, pick a tone, and read the draft with its evidence."""

import html
import warnings
from collections.abc import Callable, Mapping

import ipywidgets
import pandas as pd

from counterspeech.data.labels import EMOTIONS, STRATEGIES
from counterspeech.drafting.request import DEFAULT_EMOTION, DEFAULT_STRATEGY, METHODS, MOST_ALTERNATIVES
from counterspeech.drafting.showing import lines
from counterspeech.errors import UserError


def _as_text(text: str) -> str:
    """The spans split any formula, which the front end would otherwise typeset."""
    return html.escape(text).replace("$", "<span>$</span>")


def as_html(draft: Mapping[str, str]) -> str:
    """The row's texts, in which markup stays text."""
    shown = "".join(f"<p><b>{name}:</b> {_as_text(text)}</p>" for name, text in lines(draft).items())
    return f'<div class="tex2jax_ignore mathjax_ignore" style="line-height: 1.4">{shown}</div>'


def panel(respond: Callable[..., pd.DataFrame], example: str = "", method: str = "instruct") -> ipywidgets.VBox:
    """`respond` is `counterspeech.respond`, with any of its other arguments filled in."""
    post = ipywidgets.Textarea(example, description="Post", layout={"width": "95%"}, rows=3)
    options = {
        "method": ipywidgets.Dropdown(options=list(METHODS), value=method, description="Method"),
        "strategy": ipywidgets.Dropdown(options=STRATEGIES, value=DEFAULT_STRATEGY, description="Strategy"),
        "emotion": ipywidgets.Dropdown(
            options=EMOTIONS, value=DEFAULT_EMOTION[DEFAULT_STRATEGY], description="Emotion"
        ),
        "alternatives": ipywidgets.BoundedIntText(1, min=1, max=MOST_ALTERNATIVES, description="Drafts"),
        "seed": ipywidgets.BoundedIntText(0, min=0, max=2**32 - 1, description="Seed"),
        "anyway": ipywidgets.Checkbox(description="Answer anyway"),
        "endpoint": ipywidgets.Text(description="Endpoint", placeholder="optional: posts are sent there"),
        "endpoint_model": ipywidgets.Text(description="Its model"),
    }
    button, result = ipywidgets.Button(description="Draft a reply", button_style="primary"), ipywidgets.HTML()

    def follow_method(_: object) -> None:
        options["strategy"].disabled = options["emotion"].disabled = options["method"].value == "raucg"
        options["endpoint"].disabled = options["endpoint_model"].disabled = options["method"].value != "instruct"

    def draft(_: object) -> None:
        chosen = {name: box.value for name, box in options.items() if not box.disabled and box.value != ""}
        button.disabled, result.value, shown = True, "Drafting…", "Stopped before there was a draft."
        try:
            with warnings.catch_warnings(record=True) as told:
                warnings.simplefilter("always", UserWarning)
                row = respond([post.value], **chosen).iloc[0]
            shown = as_html(row) + "".join(f"<p><i>{_as_text(str(one.message))}</i></p>" for one in told)
        except UserError as error:
            shown = _as_text(str(error))
        except Exception as error:
            shown = _as_text(f"Drafting failed. {type(error).__name__}: {error}")
            raise
        finally:
            button.disabled, result.value = False, shown

    follow_method(None)
    options["method"].observe(follow_method, "value")
    button.on_click(draft)
    choices = ipywidgets.HBox(list(options.values()), layout={"flex_flow": "row wrap"})
    return ipywidgets.VBox([post, choices, button, result])
