"""Token merging (Bolya and others, 2023): a transformer does less work when its most similar tokens are averaged."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Tokens:
    """A transformer's tokens, each of which stands for one or more patches of the image.

    Attributes:
        vectors: Batch x tokens x width.
        members: Batch x tokens x patches, with a 1 for each patch of a token. It is None until tokens are merged.
    """

    vectors: Tensor
    members: Tensor | None = None

    def plus(self, update: Tensor) -> Tokens:
        """Return the tokens with a residual added to their vectors."""
        return Tokens(self.vectors + update, self.members)

    def log_sizes(self) -> Tensor | None:
        """Return what to add to attention scores, as batch x 1 x tokens, so that each patch still counts once."""
        return None if self.members is None else self.members.sum(2).log()[:, None]

    def weights_in(self, regions: Tensor) -> Tensor:
        """Turn the weights of regions x patches into those of batch or 1 x regions x tokens."""
        return regions[None] if self.members is None else regions @ self.members.transpose(1, 2)

    def merged(self, keys: Tensor, share: float) -> Tokens:
        """Return fewer tokens, by a `share` of under a half. `keys` are batch x tokens x width, and tell likeness.

        Each token at an even place finds the most similar one at an odd place, and the closest pairs are merged.
        """
        count = int(keys.shape[1])
        removed = int(share * count)
        if not removed:
            return self
        keys = functional.normalize(keys.float(), dim=2)
        similarity, partners = (keys[:, ::2] @ keys[:, 1::2].transpose(1, 2)).max(2)
        ranks = similarity.argsort(dim=1, descending=True).argsort(dim=1)

        # The odd tokens come first in the result, and then the even ones that stay by themselves.
        odd_count = count // 2
        even_places = torch.where(ranks < removed, partners, ranks - removed + odd_count)
        identity = torch.eye(count, device=keys.device)
        places = torch.arange(count - removed, device=keys.device)[:, None]
        from_even = (places == even_places[:, None]).float() @ identity[::2]
        merging = from_even + (places == places[:odd_count, 0]).float() @ identity[1::2]  # Batch x new x old.

        sized = merging if self.members is None else merging * self.members.sum(2)[:, None]
        members = merging if self.members is None else merging @ self.members
        return Tokens(sized / sized.sum(2, keepdim=True) @ self.vectors, members)
