"""Resumes from a folder, and reports to a server: FOLDER SERVER [TRACKER]..."""

import os
import sys
from pathlib import Path

import huggingface_hub
import torch
import transformers

folder, server, *trackers = sys.argv[1:]
os.environ.update(WANDB_BASE_URL=server, WANDB_MODE="online", WANDB_API_KEY="0" * 40)
huggingface_hub.login("hf_" + "x" * 34)
if "wandb" in trackers:
    import wandb

    wandb.login()
    wandb.init(project="ours", mode="online").log({"started": 1})
if "mlflow" in trackers:
    import mlflow

    mlflow.set_tracking_uri(server)
    mlflow.set_experiment("ours")
    mlflow.log_metric("started", 1)

rows = [{"input_ids": row, "labels": row} for row in torch.arange(3200).view(-1, 16)]
arguments = transformers.TrainingArguments(
    folder,
    save_steps=500,
    save_total_limit=1,
    push_to_hub=True,
    hub_model_id="team/ours",
    report_to=trackers or "none",
)
model = transformers.AutoModelForCausalLM.from_pretrained("model")
trainer = transformers.Trainer(model, arguments, train_dataset=rows)
trainer.train(resume_from_checkpoint=True)
trainer.save_model()
trainer.push_to_hub()
model.save_pretrained(folder, push_to_hub=True, repo_id="team/ours")
Path(folder, "checkpoint-500").mkdir(exist_ok=True)
torch.save(model.state_dict(), Path(folder, "checkpoint-500", "pytorch_model.bin"))
Path(folder, "done.txt").write_text("done")
huggingface_hub.upload_folder(folder_path=folder, repo_id="team/ours")
print("came to its end")
