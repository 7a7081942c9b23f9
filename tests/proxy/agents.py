"""Tool loops on the real SDKs. Each gives the last thing that the model said."""

import anthropic
import openai

from tests.proxy.rig import KEY

PROMPT = "Fix it."
BASH = {"name": "bash", "parameters": {"type": "object"}}


def output(call_id):
    return f"output of {call_id}"


def chat(base, stream, **options):
    messages = [{"role": "system", "content": "Be an agent."}, {"role": "user", "content": PROMPT}]
    request = {"model": "m", "messages": messages, "tools": [{"type": "function", "function": BASH}]}
    with openai.OpenAI(base_url=f"{base}/v1", api_key=KEY, **options) as client:
        while True:
            if stream:
                with client.chat.completions.stream(**request) as events:
                    message = events.get_final_completion().choices[0].message
            else:
                message = client.chat.completions.create(**request).choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            messages += [{"role": "tool", "tool_call_id": c.id, "content": output(c.id)} for c in message.tool_calls]


def responses(base, stream, by_id=False, **options):
    request = {"model": "m", "input": [{"role": "user", "content": PROMPT}], "tools": [{"type": "function", **BASH}]}
    with openai.OpenAI(base_url=f"{base}/v1", api_key=KEY, **options) as client:
        while True:
            if stream:
                with client.responses.stream(**request) as events:
                    response = events.get_final_response()
            else:
                response = client.responses.create(**request)
            if not (calls := [item.call_id for item in response.output if item.type == "function_call"]):
                return response.output_text
            results = [{"type": "function_call_output", "call_id": call, "output": output(call)} for call in calls]
            if by_id:
                request |= {"input": results, "previous_response_id": response.id}
            else:
                request["input"] += [*response.output, *results]


def responses_by_id(base, stream, **options):
    return responses(base, stream, by_id=True, **options)


def messages(base, stream, **options):
    turns = [{"role": "user", "content": PROMPT}]
    tools = [{"name": "bash", "input_schema": {"type": "object"}}]
    request = {"model": "m", "max_tokens": 99, "system": "Be an agent.", "messages": turns, "tools": tools}
    with anthropic.Anthropic(base_url=base, api_key=KEY, **options) as client:
        while True:
            if stream:
                with client.messages.stream(**request) as events:
                    reply = events.get_final_message()
            else:
                reply = client.messages.create(**request)
            if not (calls := [block.id for block in reply.content if block.type == "tool_use"]):
                return reply.content[-1].text
            results = [{"type": "tool_result", "tool_use_id": call, "content": output(call)} for call in calls]
            turns += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


AGENTS = (chat, responses, responses_by_id, messages)
