"""A model with each operator of release 0.1.0, of which release_0_1_0/ holds an export."""

import torch


class EveryOperator(torch.nn.Module):
    def __init__(self, F):
        super().__init__()
        self.F, self.scale = F, torch.nn.Parameter(torch.tensor(1.5))

    def forward(self, x, y, labels):
        F, x, signs = self.F, x * self.scale, y.sign()
        return (
            F.softmax(x, 1),
            F.softmax(x.half(), 0, dtype=torch.float32),
            F.log_softmax(x, -1),
            F.nll_loss(x, labels, y[0].abs(), ignore_index=1),
            F.cross_entropy(x, labels, reduction="none", label_smoothing=0.1),
            F.l1_loss(x, y),
            F.mse_loss(x, y, reduction="sum"),
            F.smooth_l1_loss(x, y, beta=0.5),
            F.huber_loss(x, y, delta=0.5),
            F.margin_ranking_loss(x, y, signs, 0.25),
            F.hinge_embedding_loss(x, signs, 0.5),
            F.soft_margin_loss(x, signs),
        )
