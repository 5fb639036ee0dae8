"""Stock architectures, written against `layers.Layers`. The defaults are the full sizes."""

WORDS, LONGEST = 1000, 64


def mlp(net, widths=(784, 128, 64, 10)):
    x = net.input("x", ["batch", widths[0]], -1, 1)
    for index, width in enumerate(widths[1:-1]):
        x = net.relu(net.linear(f"hidden{index}", x, width))
    return [net.linear("head", x, widths[-1])]


def resnet(net, side=64, widths=(64, 128, 256, 512), blocks=2, classes=1000):
    """ResNet-18."""
    x = net.input("x", ["batch", 3, side, side], -2, 2)
    x = net.max_pool(net.relu(net.normed_convolution("stem", x, widths[0], 7, 2)))
    for stage, width in enumerate(widths):
        for block in range(blocks):
            name, stride = f"stage{stage}_{block}", 2 if stage and not block else 1
            y = net.relu(net.normed_convolution(f"{name}_first", x, width, 3, stride))
            y = net.normed_convolution(f"{name}_second", y, width, 3, 1)
            if stride > 1:
                x = net.normed_convolution(f"{name}_skip", x, width, 1, stride)
            x = net.relu(net.add(x, y))
    return [net.linear("head", net.mean(x, axis=(2, 3)), classes)]


def encoder(net, width=384, heads=12, layers=6):
    """BERT, in the size of MiniLM."""
    tokens = net.input("tokens", ["batch", "length"], 0, WORDS, "int64")
    mask = net.input("mask", ["batch", "length"], 0, 3, "int64")
    x = net.norm("embedding", _embedded(net, tokens, net.weight("words", [WORDS, width])))
    bias = _bias(net, net.expand_dims(net.astype(mask, "bool"), (1, 2)))
    for name in (f"layer{index}" for index in range(layers)):
        parts = [net.linear(f"{name}_{part}", x, width) for part in ("query", "key", "value")]
        x = net.norm(f"{name}_first", net.add(x, _attention(net, name, parts, heads, bias)))
        y = net.gelu(net.linear(f"{name}_up", x, 4 * width))
        x = net.norm(f"{name}_second", net.add(x, net.linear(f"{name}_down", y, width)))
    return [x, net.tanh(net.linear("pooler", net.mean(x, axis=1), width))]


def gpt2(net, width=192, heads=12, layers=12):
    tokens = net.input("tokens", ["batch", "length"], 0, WORDS, "int64")
    words, places = net.weight("words", [WORDS, width]), net.arange(net.shape(tokens)[1])
    x = _embedded(net, tokens, words)
    bias = _bias(net, net.less_equal(places, net.expand_dims(places, 1)))
    for name in (f"layer{index}" for index in range(layers)):
        parts = net.split(net.linear(f"{name}_parts", net.norm(f"{name}_first", x), 3 * width), 3)
        x = net.add(x, _attention(net, name, parts, heads, bias))
        y = _gelu_by_tanh(net, net.linear(f"{name}_up", net.norm(f"{name}_second", x), 4 * width))
        x = net.add(x, net.linear(f"{name}_down", y, width))
    logits = net.matmul(net.norm("last", x), net.permute_dims(words, [1, 0]))
    return [logits, net.mean(logits, axis=1)]


def _embedded(net, tokens, words):
    places = net.weight("places", [LONGEST, int(net.shape(words)[1])])
    order = net.arange(net.shape(tokens)[1])
    return net.add(net.take(words, tokens, axis=0), net.take(places, order, axis=0))


def _bias(net, is_seen):
    return net.where(is_seen, net.number(0.0), net.number(-1e4))


def _attention(net, name, parts, heads, bias):
    batch, length, width = net.shape(parts[0])
    depth = int(width) // heads
    query, key, value = (
        net.permute_dims(net.reshape(part, [batch, length, heads, depth]), [0, 2, 1, 3])
        for part in parts
    )
    scores = net.matmul(query, net.permute_dims(key, [0, 1, 3, 2]))
    shares = net.softmax(net.add(net.multiply(scores, net.number(depth**-0.5)), bias))
    mixed = net.permute_dims(net.matmul(shares, value), [0, 2, 1, 3])
    return net.linear(f"{name}_out", net.reshape(mixed, [batch, length, width]), int(width))


def _gelu_by_tanh(net, x):
    cubic = net.add(x, net.multiply(net.power(x, net.number(3.0)), net.number(0.044715)))
    gate = net.add(net.tanh(net.multiply(cubic, net.number(0.7978845608))), net.number(1.0))
    return net.multiply(net.multiply(x, net.number(0.5)), gate)
