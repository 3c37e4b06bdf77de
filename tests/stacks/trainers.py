"""One tiny training, by hand, by Hugging Face's Trainer and by Lightning."""

import sys

import torch
import transformers

ROWS = torch.randint(3, 60, (16, 8), generator=torch.Generator().manual_seed(0))
STEPS, RATE = 4, 0.1


def language_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=64, num_hidden_layers=1, use_cache=False, **sizes)
    return transformers.LlamaForCausalLM(config)


def with_trainer(*callbacks, resume=None):
    settings = transformers.TrainingArguments(
        "checkpoints",
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        max_steps=STEPS,
        eval_strategy="steps",
        eval_steps=1,
        logging_steps=1,
        save_steps=2,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    rows = [{"input_ids": ids, "labels": ids} for ids in ROWS]
    trainer = transformers.Trainer(
        language_model(), settings, train_dataset=rows, eval_dataset=rows, callbacks=[*callbacks]
    )
    trainer.train(resume)


def with_lightning(*callbacks, package="lightning", failing_batch=None):
    lightning = __import__(package)

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = language_model()

        def training_step(self, ids, index):
            if index == failing_batch:
                raise FloatingPointError
            return self.net(ids, labels=ids).loss

        def validation_step(self, ids, index):
            self.net(ids)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), RATE)

    quiet = {f"enable_{one}": False for one in ("checkpointing", "progress_bar", "model_summary")}
    trainer = lightning.Trainer(
        max_steps=STEPS, accumulate_grad_batches=2, logger=False, callbacks=[*callbacks], **quiet
    )
    loader = torch.utils.data.DataLoader(ROWS, 2)
    trainer.fit(Task(), loader, loader)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
