"""What is said of runs with many ranks."""

from probeboard.core.sentences import Sentence


class Layout(Sentence):
    ONE_PROCESS = "{run} is one process.", "{run} 为单进程。"
    GRID = (
        "{run} has {ranks} ranks: pipeline {stages} x data {data} x model {model}; "
        "micro steps: {micro_steps}.",
        "{run} 共 {ranks} 个 rank：流水线 {stages} x 数据 {data} x 模型 {model}；"
        "微批次数：{micro_steps}。",
    )
    DATA_CUT = "{run} cuts its data along axis {axis}.", "{run} 的数据沿第 {axis} 维切分。"
    WEIGHTS_CUT = (
        "{run} cuts the weights of {modules} along axis {axis}.",
        "{run} 中 {modules} 的权重沿第 {axis} 维切分。",
    )
    WEIGHTS_FUSED = (
        "{run} cuts {modules} section by section ({sections}).",
        "{run} 中 {modules} 按段分别切分（{sections}）。",
    )
    VOCABULARY_PADDED = (
        "{run} pads its vocabulary from {length} to {padded}. Only saved tensors can be compared "
        "without the padding.",
        "{run} 的词表由 {length} 填充至 {padded}。只有已保存的张量才能去掉填充部分进行比对。",
    )
    OPTIMIZER_CUT = (
        "{run} updates a shard of each weight on each rank.",
        "{run} 的每个 rank 只更新各权重的一个分片。",
    )
    LAYERS_SHIFTED = (
        "{run} numbers layers within each stage. Added, on the ranks in brackets: {shifts}.",
        "{run} 的层号在各阶段内单独编号。偏移量（括号内为 rank）：{shifts}。",
    )
    EXPERTS_SPREAD = "{run} spreads its experts over ranks.", "{run} 的专家分布在不同的 rank 上。"
    GRADIENT_SCALE = (
        "Until they are reduced, the target's gradients are {factor:number} times the golden "
        "run's. That factor was divided out, except at the optimizer.",
        "归约之前，待测运行的梯度是标杆运行的 {factor:number} 倍。除优化器处外，该倍数已被除去。",
    )


class RankReason(Sentence):
    NOT_REDUCED = (
        "each rank holds only its shard's term of the result, and no all-reduce adds them up",
        "每个 rank 只持有其分片对应的部分和，之后没有 all-reduce 将它们相加",
    )
    GRADIENT_NOT_REDUCED = (
        "the gradient of {name} differs between ranks that hold the same weight when the "
        "optimizer takes it, so its all-reduce is missing",
        "优化器读取时，{name} 的梯度在持有同一权重的 rank 之间不同，缺少对应的 all-reduce",
    )
    TIED_NOT_REDUCED = (
        "{name} is tied to {other} on another stage, but their optimizers take different "
        "gradients, so the all-reduce between the two is missing",
        "{name} 与另一阶段的 {other} 共享权重，但两者的优化器读取的梯度不同，"
        "缺少二者之间的 all-reduce",
    )
    UNJOINED = (
        "its result has a padded vocabulary and could not be checked, and {name}, which is made "
        "from it, is the first value to differ",
        "其结果含有填充后的词表，无法检查；由它得到的 {name} 是第一个出现差异的值",
    )
    GRADIENT_SUMMED = (
        "the gradient of {name} reaches the optimizer {factor:number} times too large: a sum "
        "was taken in place of a mean",
        "{name} 的梯度到达优化器时偏大 {factor:number} 倍：应求平均之处用了求和",
    )
    GRADIENT_SHRUNK = (
        "the gradient of {name} reaches the optimizer {factor:number} times too small: a mean "
        "was taken in place of a sum, or taken twice",
        "{name} 的梯度到达优化器时偏小 {factor:number} 倍：应求和之处用了求平均，或平均了两次",
    )
    COLLECTIVE_MISSING = (
        "the golden run's value comes from {operation}, which the target does not call here",
        "标杆运行的该值来自 {operation}，而待测运行在此处没有调用它",
    )
    DELIVERS_OTHERWISE = (
        "what {operation} delivers does not give the golden value, though all before it agrees",
        "此前的数值均一致，但 {operation} 的结果与标杆值不符",
    )


class Disagreement(Sentence):
    REPLICA_DIFFERS = (
        "weight {name} on rank {odd} differs from its copy on rank {usual}",
        "权重 {name} 在 rank {odd} 上与 rank {usual} 上的副本不同",
    )
    GRADIENTS_DIFFER = (
        "ranks {odd} hold the same {name} but give their optimizers different gradients, so its "
        "reduction is missing",
        "rank {odd} 持有相同的 {name}，交给优化器的梯度却不同，缺少梯度归约",
    )
    GRADIENT_IS_ODD = (
        "the gradient of {name} that the optimizer takes on rank {odd} differs from that on rank "
        "{usual}",
        "rank {odd} 上优化器读取的 {name} 梯度与 rank {usual} 上的不同",
    )
    RESULTS_DIFFER = (
        "{operation} gave rank {odd} another result than rank {usual}",
        "{operation} 给 rank {odd} 的结果与 rank {usual} 的不同",
    )
    NOT_THE_SUM = (
        "the result of the all-reduce is not what its inputs add up to",
        "all-reduce 的结果与各输入之和不符",
    )
    NOT_AS_SENT = "what arrived is not what rank {rank} sent", "收到的数据与 rank {rank} 发送的不同"
    OUTPUT_IS_ODD = (
        "the root mean square of its output is {value:number} on this rank, and {usual:number} on "
        "its peers",
        "其输出的均方根在本 rank 上为 {value:number}，在其他同级 rank 上为 {usual:number}",
    )
    NO_COUNTERPART = (
        "this {operation} has no counterpart on rank {ranks}",
        "该 {operation} 在 rank {ranks} 上没有对应的调用",
    )
    OTHER_COLLECTIVE = (
        "this rank calls {ours} where rank {ranks} calls {theirs}",
        "本 rank 调用 {ours} 时，rank {ranks} 调用的是 {theirs}",
    )


class RankHeadline(Sentence):
    RANKS_CLEAN = (
        "The ranks agree on what they share, and their collectives pair up.",
        "各 rank 的共有数据一致，通信调用也一一对应。",
    )
    RANKS_FAILED = "The ranks disagree.", "各 rank 之间不一致。"
    RANK_BREAKS_AWAY = (
        "A rank's activations break away from its peers'.",
        "某个 rank 的激活值突然偏离了其他 rank。",
    )
    RANK_STANDS_OUT = (
        "A rank's activations are far from its peers', and no step shows whether that is normal.",
        "某个 rank 的激活值与其他 rank 相差很大，且没有哪一步能说明这是否正常。",
    )
    RANKS_INCONCLUSIVE = (
        "No disagreement was found, but too little could be checked.",
        "未发现不一致，但可检查的内容太少。",
    )


class RankDetail(Sentence):
    AND_OTHERS = "{count} more like it follow", "其后还有 {count} 处类似情况"
    OR_EARLIER = (
        "these ranks share out the model, so the cause may also be a shard that two of them hold, "
        "or an all-reduce that is missing elsewhere",
        "这些 rank 分担同一个模型，因此也可能是两个 rank 持有了同一分片，或别处缺少 all-reduce",
    )
    PEER_ABSENT = (
        "rank {ranks} of its group was not compared, and may be the origin",
        "其通信组中的 rank {ranks} 未参与比对，问题可能源于那里",
    )
    ON_RANKS = "on rank {ranks}, of ranks {group}", "位于 rank {group} 中的 rank {ranks}"
    ON_ALL_RANKS = "on all of ranks {group}", "出现在 rank {group} 的每一个上"
    RANK_UNKNOWN = (
        "the value is joined from ranks {group}, and what was recorded does not say which is wrong",
        "该值由 rank {group} 合并而成，现有记录无法判断是哪一个出错",
    )
    SAME_SHARD = (
        "rank {rank} holds the same shard as rank {other}",
        "rank {rank} 持有的分片与 rank {other} 相同",
    )
    WHOLE_PATH = "in the whole model it is {path}", "它在完整模型中是 {path}"


class RankStep(Sentence):
    ADD_REDUCTION = (
        "Check that every rank calls the all-reduce here, over the right group.",
        "检查每个 rank 是否都在此处调用了 all-reduce，且通信组正确。",
    )
    SAVE_TENSORS = (
        "Capture both runs again with this module's tensors saved, on every rank.",
        "在每个 rank 上保存该模块的张量，重新采集两次运行。",
    )
    CHECK_DIVISION = (
        "Check the reduce operation, and that the loss or the gradients are divided by the number "
        "of ranks and micro steps exactly once.",
        "检查归约方式，并确认损失或梯度恰好被 rank 数和微批次数除过一次。",
    )
    CHECK_START = (
        "If this is the first step, check seeds, loading and the initial broadcast. If not, "
        "record the optimizer of an earlier step.",
        "若这是第一步，请检查随机种子、权重加载和初始广播；否则请记录更早一步的优化器。",
    )
    CHECK_BATCH = (
        "Look at this module's inputs on this rank. If they are like the other ranks', check its "
        "device with OpCheck; if not, check its batch.",
        "查看该模块在本 rank 上的输入。若与其他 rank 相近，请用 OpCheck 检查其设备；"
        "否则请检查其数据。",
    )
    CHECK_BRANCHES = (
        "Look for a condition that holds on some ranks only, at or before this call.",
        "在该调用及其之前，查找只在部分 rank 上成立的条件。",
    )
    CHECK_TRANSPORT = (
        "Check that the buffer is not used before the call is waited for, then the library and "
        "the links.",
        "先确认缓冲区没有在等待该调用完成之前被使用，再检查通信库和链路。",
    )
    CHECK_GROUP = (
        "Check the collective's reduce operation, its group and the order of its pieces. "
        "`probeboard ranks` checks what each rank received.",
        "检查该通信的归约方式、通信组及分片顺序。`probeboard ranks` 可检查各 rank 收到的数据。",
    )
