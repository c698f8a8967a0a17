"""Asks a model on Bedrock through boto3, which signs the request, and prints the answer."""

import boto3  # type: ignore[import-untyped]

client = boto3.client("bedrock-runtime", region_name="us-east-1")
model = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.scripted-v1:0"
reply = client.converse(modelId=model, messages=[{"role": "user", "content": [{"text": "Capital of Switzerland?"}]}])
print(reply["output"]["message"]["content"][0]["text"])
