import pytest

from pipelines.model_store.identity import ModelIdentity


@pytest.mark.parametrize(
    ("stored", "label"),
    [
        ("sha256:0123456789ab", None),
        ("models:/my-generator/3 sha256:0123456789ab", "models:/my-generator/3"),
        ("piper ljspeech sha256:0123456789ab", "piper ljspeech"),
    ],
)
def test_identities_are_stored_as_in_earlier_releases(stored, label):
    identity = ModelIdentity("sha256:0123456789ab", label)
    assert identity.to_stored() == stored
    assert ModelIdentity.from_stored(stored) == identity
