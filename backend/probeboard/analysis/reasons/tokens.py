"""What a comparison says about tokens. It gives their places, and never their ids or text."""

from probeboard.core.sentences import Sentence


class TokenReason(Sentence):
    TOKENS_WRONG = (
        "{name} is off by {error:percent} in some tokens, though the tensor as a whole agrees",
        "{name} 整体一致，但部分 token 相差 {error:percent}",
    )
    TOKENS_DIFFER = (
        "the runs were given different data: sequence {sequence} of the target differs from "
        "position {position} on",
        "两次运行的数据不同：待测运行的序列 {sequence} 从位置 {position} 起不同",
    )
    CHOICE_UNEXPLAINED = (
        "the target chooses another token at position {position} of sequence {sequence}, though "
        "the logits agree. The two are {gap:number} apart in log-probability, and rounding "
        "explains {bound:number}",
        "logits 一致，但待测运行在序列 {sequence} 的位置 {position} 选择了另一个 token。"
        "二者的对数概率相差 {gap:number}，而舍入只能解释 {bound:number}",
    )
    PADDING_UNMASKED = (
        "the target is given padding before sequence {sequence} and no attention mask. Only the "
        "positions keep that padding out of attention, which many kernels and caches do not heed",
        "待测运行在序列 {sequence} 之前有填充，却没有传入注意力掩码。"
        "只有位置信息把填充挡在注意力之外，而许多 kernel 和 cache 并不理会位置",
    )
    LOSS_GRADIENT_DIFFERS = (
        "the gradient that the loss hands to the model differs by {error:percent}, though the "
        "model's results agree",
        "模型的结果一致，但损失传给模型的梯度相差 {error:percent}",
    )
    STEP_LOSS_DIFFERS = (
        "the step's loss is {target:number} in the target and {golden:number} in the golden run, "
        "over all micro batches, though the model's results agree",
        "模型的结果一致，但合计所有微批次后，待测运行的损失为 {target:number}，标杆运行为 "
        "{golden:number}",
    )


class TokenDetail(Sentence):
    ONLY_DECODING = "only while decoding", "仅在解码阶段出现"
    ONLY_LAST_TOKEN = "only at the last token of a sequence", "仅在序列的最后一个 token 出现"
    ONLY_AT_POSITION = "only at position {position}", "仅在位置 {position} 出现"
    ONLY_FROM_POSITION = "only from position {position} on", "仅从位置 {position} 起出现"
    ONLY_IN_SEQUENCE = "only in sequence {numbers}", "仅在序列 {numbers} 中出现"
    ONLY_IN_SEQUENCES = "only in sequences {numbers}", "仅在序列 {numbers} 中出现"
    ONLY_BESIDE_OTHERS = (
        "only in sequences that share their row with padding or another document, as if the "
        "attention mask let them see it",
        "仅出现在与填充或其他文档同处一行的序列里，像是注意力掩码没有将其隔开",
    )
    ONLY_SOME_TOKENS = (
        "only in {count:,} of {total:,} tokens",
        "仅在 {total:,} 个 token 中的 {count:,} 个出现",
    )
    POSITIONS_APART = (
        "the positions differ: token {position} of sequence {sequence} is given {target} in the "
        "target and {golden} in the golden run",
        "位置不同：序列 {sequence} 的第 {position} 个 token 在待测运行中的位置为 {target}，"
        "在标杆运行中为 {golden}",
    )
    MASK_IN_ONE_RUN = (
        "the target's mask admits cells that are no part of the golden run's sequence",
        "待测运行的掩码放入了不属于标杆序列的位置",
    )
    WEIGHED_BY_SEQUENCE = (
        "each sequence's gradient is off by a factor of its own, as when the loss is a mean of "
        "means",
        "每个序列的梯度各差一个系数，像是损失取了均值的均值",
    )
    ON_OTHER_SEQUENCES = (
        "the runs do not train on the same sequences",
        "两次运行训练所用的序列不同",
    )


class TokenStep(Sentence):
    CHECK_DECODING = (
        "Read how {pattern} uses the KV cache and the positions when it is given one token.",
        "请检查 {pattern} 在只收到一个 token 时如何使用 KV cache 和位置。",
    )
    CHECK_ATTENTION_MASK = (
        "Check the attention mask that reaches {pattern}. It must hide padding and other "
        "documents.",
        "请检查传到 {pattern} 的注意力掩码，它必须遮住填充和其他文档。",
    )
    CHECK_SAMPLER = (
        "Compare the runs' generation settings and the code that picks a token from the logits.",
        "请比对两次运行的生成设置，以及从 logits 中选取 token 的代码。",
    )
    CHECK_LOSS_WEIGHTS = (
        "Check the labels, and divide each summed loss by the number of labels in the whole step.",
        "请检查标签，并用整个 step 的标签数去除每个损失之和。",
    )


class TokenDoubt(Sentence):
    TOKENS_MISSING = (
        "The target lacks tokens of the golden run: {places}. Give both runs the same sequences.",
        "待测运行缺少标杆运行的 token：{places}。请让两次运行处理相同的序列。",
    )
    CHOICE_UNJUDGED = (
        "The runs choose different tokens at position {position} of sequence {sequence}, and their "
        "logits alone do not say why. Turn off penalties and other logits processors in both.",
        "两次运行在序列 {sequence} 的位置 {position} 选择了不同的 token，仅凭 logits 无法解释。"
        "请在两次运行中都关闭惩罚项等 logits 处理器。",
    )
    GRADIENTS_UNSUMMED = (
        "The dumps do not tell what each micro batch added to the weights' gradients. Record both "
        "runs with Probe.",
        "数据中看不出每个微批次对权重梯度的贡献。请用 Probe 采集两次运行。",
    )


class TokenNote(Sentence):
    JOINED_BY_TOKEN = (
        "The runs are aligned by token, so modules are compared and not operators. Tokens: "
        "{tokens:,}; sequences: {sequences:,}; batches: {target:,} in the target and {golden:,} in "
        "the golden run.",
        "两次运行按 token 对齐：{sequences:,} 个序列共 {tokens:,} 个 token，来自待测运行的 "
        "{target:,} 个批次和标杆运行的 {golden:,} 个批次。比对的是模块，不含算子。",
    )
    FORWARD_ONLY = (
        "One run only infers, so the other's loss, gradients and updates are left out.",
        "其中一次运行只做推理，因此不比对另一次运行的损失、梯度和更新。",
    )
    ONLY_IN_TARGET_RUN = "Only the target has {places}.", "只有待测运行含有 {places}。"
    PARTS_AT_NEAR_TIE = (
        "Sequence {sequence} parts at position {position}, at a near-tie: the two tokens are "
        "{gap:number} apart in log-probability. Nothing after it is compared.",
        "序列 {sequence} 在位置 {position} 因近似并列而分岔：两个 token 的对数概率相差 "
        "{gap:number}。其后的内容不再比对。",
    )
    PARTS_BY_SAMPLING = (
        "Sequence {sequence} parts at position {position}, by sampling: the two tokens are "
        "{gap:number} apart in log-probability. Nothing after it is compared.",
        "序列 {sequence} 在位置 {position} 因采样而分岔：两个 token 的对数概率相差 {gap:number}。"
        "其后的内容不再比对。",
    )
    PARTS_IN_SEARCH = (
        "The runs keep other beams from position {position} of sequence {sequence} on. Only the "
        "beams that both have are compared.",
        "从序列 {sequence} 的位置 {position} 起，两次运行保留了不同的 beam。只比对二者共有的 "
        "beam。",
    )
    PARTS_AFTER_FAULT = (
        "Sequence {sequence} parts at position {position}. Nothing after it is compared.",
        "序列 {sequence} 在位置 {position} 分岔。其后的内容不再比对。",
    )
    MORE_PARTINGS = "{count:,} more sequences part.", "另有 {count:,} 个序列分岔。"
    POSITIONS_SHIFTED = (
        "The runs number each sequence's positions from another start.",
        "两次运行中各序列的位置编号起点不同。",
    )
    SKETCHES_SHORTENED = (
        "The capture's budget left as few as {size} of a token sketch's 16 numbers, so one token's "
        "error is a rough estimate. Capture 256 tokens or fewer in a step for all 16.",
        "受采集预算所限，token 草图的 16 个数最少只保留了 {size} 个，因此单个 token "
        "的误差只是粗略估计。每个 step 不超过 256 个 token 时可保留全部 16 个。",
    )
