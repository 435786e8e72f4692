# A trainer and the reward server that it calls. They start together, and find each other by name.
name: rl
execution: parallel
primary_tasks: [trainer]  # when it ends, the server is cancelled
---
name: rewards
workdir: examples/job-group
envs: {PORT: 8641}
run: python3 rewards.py
---
name: trainer
workdir: examples/job-group
envs: {PORT: 8641}
run: python3 trainer.py "http://rewards-0.$ANYSKY_JOBGROUP_NAME:$PORT"
