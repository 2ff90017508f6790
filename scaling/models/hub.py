"""A model's files from the Hugging Face hub, or from its cache without asking the network."""

from pathlib import Path

from scaling.errors import InputError

# Long enough for the hub to answer, and short enough that a machine without internet hardly waits.
_ANSWER_SECONDS = 5


def hub_file(repo: str, name: str) -> Path:
    """Return a file of a repository, or of a folder that holds one's files."""
    if Path(repo).expanduser().is_dir():
        return Path(repo).expanduser() / name
    import huggingface_hub as hub
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError

    try:
        if isinstance(cached := hub.try_to_load_from_cache(repo, name), str):
            return Path(cached)
        hub.utils.validate_repo_id(repo)
        # One try, since a download retries for half a minute before it says that there is no network.
        hub.get_hf_file_metadata(hub.hf_hub_url(repo, name), timeout=_ANSWER_SECONDS)
        return Path(hub.hf_hub_download(repo, name))
    except HFValidationError:
        raise InputError(f"{repo} is neither a folder nor a name on the hub. Write it as OWNER/NAME.") from None
    except Exception as error:  # The hub client's errors share no base class with its HTTP library's.
        status = getattr(error.response, "status_code", None) if isinstance(error, HfHubHTTPError) else None
        if status in (401, 403, 404):
            raise InputError(
                f"the hub has no {name} in {repo} for you (HTTP {status}). Check the name, or run `hf auth login` if "
                "the model is gated. Weights must be safetensors."
            ) from None
        cause = next(iter(str(error).strip().splitlines()), "")
        raise InputError(
            f"it is not on this machine, and the hub cannot be reached ({cause}). "
            f"Run `hf download {repo}` on a machine with internet and copy its cache here, or train from scratch."
        ) from None
