"""A recipe's network and tricks, built from a peer's own layers as its users would build them.

A peer is `dgl`, `pyg` (an edge list), `pyg-csr` or `pyg-compile`. It gets dense features, and an adjacency that is
normalised once. Like the papers' code, it computes every node's output, unless the model reads no edges.
"""

import copy
import math
import time
import warnings
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional

warnings.filterwarnings("ignore")


class Edges:
    """One direction of a graph, in the peer's form, with the coefficients that the model fixes."""

    def __init__(self, peer, sources, targets, weights, count, model, dtype):
        self.peer, self.count = peer, count
        if model.kind in ("gcn", "gat", "appnp"):
            loops = torch.arange(count, device=sources.device)
            sources, targets = torch.cat([sources, loops]), torch.cat([targets, loops])
            weights = torch.cat([weights, torch.ones_like(loops)])
        into, out_of = (torch.bincount(ends, weights, count).clamp(min=1e-9) for ends in (targets, sources))
        self.weights = weights / (into[targets] if model.kind == "sage" else (into[targets] * out_of[sources]).sqrt())
        self.weights = self.weights.to(dtype)
        self.index = torch.stack([sources, targets])
        if peer == "dgl":
            import dgl

            self.form = dgl.graph((sources.int(), targets.int()), num_nodes=count)
            self.form.create_formats_()
        elif peer == "pyg-csr":
            matrix = torch.sparse_coo_tensor(self.index.flip(0), self.weights, (count, count))
            self.form = matrix.coalesce().to_sparse_csr()
        else:
            self.form = self.index

    def sum(self, x, dropout=0.0):
        weights = functional.dropout(self.weights, dropout) if dropout else self.weights
        if self.peer == "dgl":
            import dgl

            return dgl.ops.u_mul_e_sum(self.form, x, weights[:, None].to(x.dtype))
        if self.peer != "pyg-csr":
            return _pyg("nn").SimpleConv()(x, self.form, weights)
        matrix = self.form
        if dropout:
            values = functional.dropout(matrix.values(), dropout)
            matrix = torch.sparse_csr_tensor(matrix.crow_indices(), matrix.col_indices(), values, matrix.shape)
        return _pyg("utils").spmm(matrix, x)


def _pyg(part):
    import torch_geometric

    return getattr(torch_geometric, part)


class Convolution(nn.Module):
    def __init__(self, peer, recipe, inputs, width, heads, plain):
        """`plain` graphs take the peer's fastest call, which reads no coefficients."""
        super().__init__()
        self.peer, self.kind, self.edge_dropout = peer, recipe.model.kind, recipe.dropout.edge
        self.layer, pooling, rate = None, recipe.model.aggregator == "max", recipe.dropout.attention
        if self.kind == "cs-gnn":
            self.context, self.keys = (nn.Linear(inputs, math.ceil(inputs * 0.3), bias=False) for _ in range(2))
        elif peer == "dgl" and self.kind == "gat":
            self.layer = _dgl().GATConv(inputs, width, heads, attn_drop=rate, bias=False)
        elif peer == "dgl" and plain and not (pooling or self.edge_dropout):
            norm = "both" if self.kind == "gcn" else "right"
            self.layer = _dgl().GraphConv(inputs, width, norm, bias=False, allow_zero_in_degree=True)
        elif self.kind == "gat":
            self.layer = _pyg("nn").GATConv(inputs, width, heads, dropout=rate, add_self_loops=False, bias=False)
            # Float32 coefficients would widen every edge's bfloat16 message.
            self.layer.message = lambda x_j, alpha: alpha.to(x_j.dtype).unsqueeze(-1) * x_j
        elif self.kind == "gcn" and peer != "dgl" and not self.edge_dropout:
            self.layer = _pyg("nn").GCNConv(inputs, width, normalize=False, bias=False)
        self.pooling, self.linear = pooling, None if self.layer else nn.Linear(inputs, width, bias=False)

    def forward(self, edges, x):
        if self.layer and self.peer == "dgl":
            return self.layer(edges.form, x).flatten(1)
        if self.layer:
            with_weights = self.kind == "gcn" and self.peer != "pyg-csr"
            return self.layer(x, edges.form, edges.weights) if with_weights else self.layer(x, edges.form)
        if self.kind == "cs-gnn":
            return self.linear(self._surrounding(edges, x))
        if self.pooling and self.peer == "dgl":
            import dgl

            dgl.use_libxsmm(torch.backends.cpu.get_cpu_capability() == "AVX512")  # It has no maximum for AVX2.
            return self.linear(dgl.ops.copy_u_max(edges.form, x).nan_to_num(neginf=0))
        if self.pooling:
            return self.linear(_pyg("utils").spmm(edges.form, x, "max"))
        rate = self.edge_dropout * self.training
        narrows = self.linear.out_features < self.linear.in_features
        return edges.sum(self.linear(x), rate) if narrows else self.linear(edges.sum(x, rate))

    def _surrounding(self, edges, x):
        import dgl

        context = self.context(x)
        along = dgl.ops.u_dot_v(edges.form, self.keys(x), context)
        scores = functional.elu(context.square().sum(1, keepdim=True)[edges.index[1]] - along)
        shares = dgl.ops.edge_softmax(edges.form, scores)
        cutoff = np.quantile(shares.detach().numpy(), 0.3)
        return dgl.ops.u_mul_e_sum(edges.form, x, shares * (shares >= cutoff))


def _dgl():
    import dgl.nn

    return dgl.nn


class Network(nn.Module):
    def __init__(self, peer, recipe, inputs, classes, directed, plain):
        super().__init__()
        self.recipe, model = recipe, recipe.model
        sizes = [inputs, *[model.width * model.heads] * model.hidden_layers, classes]
        self.convolutions, self.skips, self.norms = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for index, (before, after) in enumerate(pairwise(sizes)):
            last = index == model.hidden_layers
            dense, heads = (
                model.kind in ("mlp", "appnp") or (last and model.output == "linear"),
                model.heads ** (not last),
            )
            made = (Convolution(peer, recipe, before, after // heads, heads, plain) for _ in range(1 + directed))
            self.convolutions.append(nn.ModuleList([] if dense else made))
            self.skips.append(nn.Linear(before, after, bias=dense) if dense or model.skip else None)
            self.norms.append({"batch": nn.BatchNorm1d, "layer": nn.LayerNorm, "none": nn.Identity}[model.norm](after))

    def forward(self, directions, x):
        recipe, before = self.recipe, None
        x = functional.dropout(x, recipe.dropout.input, self.training)
        for index, (convolutions, skip) in enumerate(zip(self.convolutions, self.skips, strict=True)):
            terms = [each(edges, x) for each, edges in zip(convolutions, directions, strict=False)]
            first, *others = [*terms, skip(x)] if skip else terms
            x, last = sum(others, first), index == recipe.model.hidden_layers
            if recipe.model.kind == "appnp" and (last if recipe.propagation.stage == "logits" else not index):
                x = self._spread(directions[0], x)
            if not last:
                x = before = x + before if recipe.model.residual and index else x
                x = getattr(functional, recipe.model.activation)(self.norms[index](x))
                x = functional.dropout(x, recipe.dropout.hidden, self.training)
        return x

    def _spread(self, edges, start):
        x, alpha = start, self.recipe.propagation.alpha
        for _ in range(self.recipe.propagation.steps):
            x = alpha * edges.sum(x, self.recipe.dropout.edge * self.training) + (1 - alpha) * start
        return x


class Trainer:
    """`edges` are the entries' sources, targets and weights. The weights may be None."""

    def __init__(self, peer, recipe, edges, directed, x, labels, train, classes, dtype=torch.float32):
        (sources, targets, weights), self.recipe, self.dtype = edges, recipe, dtype
        self.x, self.labels, self.train, self.classes = x, labels, train, classes
        values = torch.ones(len(sources), device=x.device) if weights is None else weights
        ends = [(sources, targets), (targets, sources)][: (1 + directed) * (recipe.model.kind != "mlp")]
        self.directions = [Edges(peer, *pair, values, len(x), recipe.model, dtype) for pair in ends]
        inputs = x.shape[1] + classes * bool(recipe.label_input.rate)
        self.network = Network(peer, recipe, inputs, classes, directed, weights is None).to(x.device)
        self.call = torch.compile(self.network) if peer == "pyg-compile" else self.network
        self.optimizer = torch.optim.Adam(self.network.parameters(), recipe.training.learning_rate, fused=True)

    def _forward(self, x):
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            return self.call(self.directions, x).float()

    def _label_columns(self, shown):
        if not self.recipe.label_input.rate:
            return None
        truth = functional.one_hot(self.labels[shown], self.classes).float()
        columns = self.x.new_zeros(len(self.x), self.classes).index_copy_(0, shown, truth)
        for _ in range(self.recipe.label_input.reuse):
            with torch.no_grad():
                columns = self._logits(self.x, columns).softmax(1).index_copy_(0, shown, truth)
        return columns

    def _logits(self, x, columns):
        return self._forward(x if columns is None else torch.cat([x, columns], 1))

    def _loss(self, x, columns, scored):
        recipe = self.recipe
        passes = [
            self._logits(x, columns) for _ in range(recipe.consistency.samples if recipe.consistency.weight else 1)
        ]
        losses = torch.cat(
            [functional.cross_entropy(each[scored], self.labels[scored], reduction="none") for each in passes]
        )
        loss = {"loge": lambda c: (c + 0.3).log(), "savage": lambda c: (-c).expm1().square(), "logistic": lambda c: c}
        total = loss[recipe.loss.kind](losses).mean()
        if recipe.consistency.weight:
            shares = torch.stack(passes).softmax(2)
            total = total + (shares - (2 * shares.detach().mean(0).log()).softmax(1)).square().sum(2).mean()
        return total

    def step(self):
        flag, rate, shown, scored = self.recipe.flag, self.recipe.label_input.rate, None, self.train
        if rate:
            chosen = self.train[torch.randperm(len(self.train), device=self.x.device)]
            shown, scored = chosen.tensor_split([round(rate * len(chosen))])
        self.network.train()
        self.optimizer.zero_grad()
        columns = self._label_columns(shown)
        x = self.x + torch.empty_like(self.x).uniform_(-flag.step, flag.step) if flag.step else self.x
        for _ in range(flag.ascents if flag.step else 1):
            self._loss(x.requires_grad_(bool(flag.step)), columns, scored).backward()
            x = x.detach() + flag.step * x.grad.sign() if flag.step else x
        self.optimizer.step()

    @torch.no_grad()
    def logits(self):
        self.network.eval()
        return self._logits(self.x, self._label_columns(self.train))


def trainer(peer, task, recipe, device="cpu", dtype=torch.float32):
    graph, labels = task.graph, np.zeros(task.graph.num_nodes, np.int64)
    labels[task.train.nodes] = task.train.values
    features = task.features if isinstance(task.features, np.ndarray) else task.features.toarray()
    arrays = graph.indices.astype(np.int64), graph.destinations.astype(np.int64), graph.weights
    *edges, x, y, train = (
        each if each is None else torch.tensor(each, device=device)
        for each in (*arrays, features, labels, task.train.nodes)
    )
    return Trainer(peer, recipe, edges, graph.directed, x, y, train, task.num_classes, dtype)


def epochs(peer, task, recipe, device="cpu", dtype=torch.float32):
    """When each epoch ended: a step, and a validation pass when one is due."""
    fitted, ends = trainer(peer, task, recipe, device, dtype), []
    nodes, truth = (torch.tensor(each, device=device) for each in (task.valid.nodes, task.valid.values))
    validating = copy.copy(fitted)
    if recipe.model.kind == "mlp":
        validating.x, nodes = fitted.x[nodes], slice(None)
        fitted.x, fitted.labels, fitted.train = fitted.x[fitted.train], fitted.labels[fitted.train], slice(None)
    for number in range(recipe.training.epochs):
        fitted.step()
        if not number % recipe.training.validate_every:
            (validating.logits()[nodes].argmax(1) == truth).sum().item()
        ends.append(time.perf_counter())
    return ends


def sampled_epochs(task, recipe):
    """GraphSAGE on DGL's neighbour sampler, with batch norm and no validation."""
    import dgl

    graph = dgl.graph((torch.tensor(task.graph.indices).long(), torch.tensor(task.graph.destinations).long()))
    graph, model, ends = graph.formats("csc"), recipe.model, []
    x, nodes, truth = map(torch.tensor, (task.features, task.train.nodes, task.train.values))
    sizes = [x.shape[1], *[model.width] * model.hidden_layers, task.num_classes]
    layers = nn.ModuleList(_dgl().SAGEConv(*pair, "mean") for pair in pairwise(sizes))
    between = nn.ModuleList(nn.Sequential(nn.BatchNorm1d(size), nn.ReLU(), nn.Dropout()) for size in sizes[1:-1])
    optimizer = torch.optim.Adam([*layers.parameters(), *between.parameters()], fused=True)
    sampler = dgl.dataloading.NeighborSampler([recipe.sampler.fanout] * model.layers)
    for _ in range(recipe.training.epochs):
        for rows in torch.randperm(len(nodes)).tensor_split(-(-len(nodes) // recipe.sampler.batch_size)):
            inputs, _, blocks = sampler.sample_blocks(graph, nodes[rows])
            h = functional.dropout(x.index_select(0, inputs), recipe.dropout.input)
            for block, layer, step in zip(blocks, layers, [*between, nn.Identity()], strict=True):
                h = step(layer(block, h))
            optimizer.zero_grad()
            functional.cross_entropy(h, truth[rows]).backward()
            optimizer.step()
        ends.append(time.perf_counter())
    return ends
