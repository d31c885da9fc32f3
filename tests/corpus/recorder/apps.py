"""The applications to record. Each sets up its library and gives the function that runs a turn."""

import asyncio
import atexit
import json
import os
import subprocess
import tempfile
from pathlib import Path

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from scripted import WAREHOUSE, lookup_order, truths

SESSION = "sess-42"
MODEL = "gpt-4o-mini"
SYSTEM = "You are the support assistant of Fernwick Homewares."
DOCUMENTS = ["Unused items may be returned within 30 days.", "Labels are free (café, 陶器)."]
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501
PROGRAMS = Path(__file__).parent / "programs"

APPS = {}
"""By folder: the function, the packages that it needs, the session id and the number of turns."""


def app(packages, session=SESSION, turns=3):
    def register(build):
        APPS[build.__name__.replace("_", "-")] = build, packages.split(), session, turns
        return build

    return register


def export_spans():
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def program(*command):
    """Starts an app that reads a question a line, and then prints `done` and maybe its answer."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen(command, encoding="utf-8", **pipes)
    atexit.register(process.kill)

    def ask(question):
        print(question, file=process.stdin, flush=True)
        for line in process.stdout:
            if line.startswith("done"):
                return line.removeprefix("done").strip() or None
            print(line, end="")
        raise RuntimeError(f"{command[0]} has ended")

    return ask


@app("strands-agents openai")
def strands():
    from strands import Agent, tool
    from strands.models.openai import OpenAIModel

    export_spans()
    shared = {"model": OpenAIModel(model_id=MODEL), "callback_handler": None}

    @tool
    def ask_warehouse(input: str) -> str:  # noqa: A002
        """Ask the warehouse."""
        return str(Agent(system_prompt=WAREHOUSE, tools=[tool(lookup_order)], **shared)(input))

    marks = {"session.id": SESSION}
    return Agent(system_prompt=SYSTEM, tools=[ask_warehouse], trace_attributes=marks, **shared)


@app("pydantic-ai-slim openai", session=None)
def pydantic_ai_events():
    from pydantic_ai import Agent

    export_spans()
    agent = Agent(f"openai:{MODEL}", system_prompt=SYSTEM, tools=[lookup_order], instrument=True)
    history = []

    async def ask(question):
        history[:] = (await agent.run(question, message_history=[*history])).all_messages()

    return ask


@app("google-adk litellm", turns=2)  # It records nothing of a request that fails.
def google_adk():
    from google.adk.agents import Agent
    from google.adk.models.lite_llm import LiteLlm
    from google.adk.runners import InMemoryRunner
    from google.genai.types import Content, Part

    export_spans()
    model = LiteLlm(f"openai/{MODEL}")
    agent = Agent(name="support", model=model, instruction=SYSTEM, tools=[lookup_order])
    runner, who = InMemoryRunner(agent, app_name="shop"), {"user_id": "u", "session_id": SESSION}

    async def ask(question):
        if len(truths) == 1:
            await runner.session_service.create_session(app_name="shop", **who)
        message = Content(role="user", parts=[Part(text=question)])
        return [event async for event in runner.run_async(new_message=message, **who)]

    return ask


@app("autogen-agentchat autogen-ext openinference-instrumentation-autogen-agentchat", session=None)
def openinference_autogen():
    from autogen_agentchat.agents import AssistantAgent
    from autogen_ext.models.openai import OpenAIChatCompletionClient
    from openinference.instrumentation.autogen_agentchat import AutogenAgentChatInstrumentor

    export_spans()
    AutogenAgentChatInstrumentor().instrument()
    client = OpenAIChatCompletionClient(model=MODEL)
    agent = AssistantAgent("support", client, tools=[lookup_order], reflect_on_tool_use=True)
    return lambda question: agent.run(task=question)


@app("haystack-ai opentelemetry-haystack", session=None)
def haystack():
    os.environ["HAYSTACK_CONTENT_TRACING_ENABLED"] = "true"
    from haystack import tracing
    from haystack.components.agents import Agent
    from haystack.components.generators.chat import OpenAIChatGenerator
    from haystack.dataclasses import ChatMessage
    from haystack.tools import tool
    from haystack_integrations.tracing.opentelemetry import OpenTelemetryTracer

    export_spans()
    tracing.enable_tracing(OpenTelemetryTracer(trace.get_tracer("haystack")))
    agent = Agent(chat_generator=OpenAIChatGenerator(model=MODEL), tools=[tool(lookup_order)])
    history = [ChatMessage.from_system(SYSTEM)]

    def ask(question):
        history[:] = agent.run([*history, ChatMessage.from_user(question)])["messages"]

    return ask


def retrieval_chain():
    from langchain_core.documents import Document
    from langchain_core.output_parsers import StrOutputParser
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_core.retrievers import BaseRetriever
    from langchain_openai import ChatOpenAI

    class Policies(BaseRetriever):
        def _get_relevant_documents(self, query):
            truths[-1]["documents"] = DOCUMENTS
            return [Document(text) for text in DOCUMENTS]

    prompt = ChatPromptTemplate.from_template("Use {context}\nQuestion: {question}")
    inputs = {"context": Policies(), "question": lambda question: question}
    chain = inputs | prompt | ChatOpenAI(model=MODEL) | StrOutputParser()
    return lambda question: chain.invoke(question, {"metadata": {"thread_id": SESSION}})


@app("langsmith langchain-openai")
def langsmith():
    for switch in ("TRACING", "OTEL_ENABLED", "OTEL_ONLY"):
        os.environ[f"LANGSMITH_{switch}"] = "true"
    export_spans()
    return retrieval_chain()


@app("mlflow-skinny langchain langchain-openai")
def mlflow():
    import mlflow

    mlflow.langchain.autolog()
    mlflow.openai.autolog()
    return retrieval_chain()


@app("logfire anthropic")
def logfire_anthropic():
    import anthropic
    import logfire

    logfire.configure(send_to_logfire=False, console=False, metrics=False, scrubbing=False)
    logfire.instrument_anthropic()
    tools = [{"name": "lookup_order", "input_schema": {"type": "object"}}]
    request = {"model": "claude-haiku-4-5", "max_tokens": 99, "system": SYSTEM, "tools": tools}
    history = []

    @logfire.instrument("POST /chat", extract_args=["chat_id"])
    def ask(question, chat_id=SESSION):
        blocks = [{"type": "text", "text": question}]
        if len(truths) == 2:
            source = {"type": "base64", "media_type": "image/png", "data": PIXEL}
            blocks.append({"type": "image", "source": source})
            truths[-1]["user_input"] += "\n[image/png, 0.1 kB]"
        while blocks:
            history.append({"role": "user", "content": blocks})
            reply = anthropic.Anthropic().messages.create(messages=[*history], **request).content
            history.append({"role": "assistant", "content": [each.to_dict() for each in reply]})
            blocks = [
                {"type": "tool_result", "tool_use_id": use.id, "content": lookup_order(**use.input)}
                for use in reply
                if use.type == "tool_use"
            ]

    return ask


@app("crewai openinference-instrumentation-crewai openinference-instrumentation-openai", None, 2)
def openinference_crewai():
    from crewai import LLM, Agent, Crew, Task
    from crewai.tools import tool
    from openinference.instrumentation.crewai import CrewAIInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor

    export_spans()
    CrewAIInstrumentor().instrument()
    OpenAIInstrumentor().instrument()
    shared = {"llm": LLM(model=MODEL), "tools": [tool(lookup_order)], "max_retry_limit": 0}
    agent = Agent(role="Support", goal="Help customers", backstory=SYSTEM, **shared)

    def ask(question):
        task = Task(description=question, expected_output="A short reply.", agent=agent)
        Crew(agents=[agent], tasks=[task]).kickoff()

    return ask


@app("livekit-agents livekit-plugins-openai", session=None, turns=2)
def livekit():
    from livekit.agents import Agent, AgentSession, ChatContext, function_tool, telemetry
    from livekit.plugins.openai import LLM

    export_spans()
    telemetry.set_tracer_provider(trace.get_tracer_provider())
    history = [ChatContext()]

    @function_tool(name="lookup_order")
    async def look_up(order_id: str) -> str:
        """Look up an order by its id."""
        return lookup_order(order_id)

    async def call(question):
        agent = Agent(instructions=SYSTEM, tools=[look_up], chat_ctx=history[-1])
        text_only = {"vad": None, "turn_handling": {"turn_detection": "manual"}}
        async with AgentSession(llm=LLM(model=MODEL), **text_only) as session:
            await session.start(agent, record=False)
            await session.run(user_input=question)
            history.append(agent.chat_ctx.copy())

    async def ask(question):
        await asyncio.create_task(call(question))  # A trace holds a whole call, here of one turn.

    return ask


@app("npm:@mastra/core npm:@mastra/otel-exporter")
def mastra():
    run = program("node", "--input-type=module", "-e", (PROGRAMS / "mastra.mjs").read_text())

    def ask(question):
        answer = run(question)  # It is the text of all the agent's steps.
        truths[-1] |= {"last_reply": truths[-1]["final_output"], "final_output": answer}

    return ask


def spring_ai(base_url):
    traces = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/v1/traces"
    settings = {
        "spring.main.web-application-type": "none",
        "spring.ai.openai.base-url": base_url,
        "spring.ai.openai.api-key": "none",
        "spring.ai.tools.observations.include-content": "true",
        "management.otlp.metrics.export.enabled": "false",
        "management.tracing.sampling.probability": "1",
        "management.otlp.tracing.endpoint": traces,
        "management.opentelemetry.tracing.export.otlp.endpoint": traces,
    }
    subprocess.run(
        ["javac", "-cp", "lib/*", "-d", "classes", PROGRAMS / "SpringAi.java"], check=True
    )
    options = (f"--{name}={value}" for name, value in settings.items())
    return program("java", "-cp", "lib/*:classes", "SpringAi", *options)


@app("jar:spring-ai-client-chat")
def spring_ai_1():
    return spring_ai(os.environ["OPENAI_BASE_URL"].removesuffix("/v1"))


@app("jar:spring-ai-client-chat")
def spring_ai_2():
    return spring_ai(os.environ["OPENAI_BASE_URL"])


@app("jar:braintrust-sdk-java")
def braintrust():
    return program("java", "-cp", "lib/*", PROGRAMS / "BraintrustApp.java")


CLAUDE_SESSION = "00000000-0000-4000-8000-000000000042"


@app("npm:@anthropic-ai/claude-code", session=CLAUDE_SESSION, turns=2)
def claude_code():
    home = tempfile.mkdtemp()
    switches = (
        *("CLAUDE_CODE_ENABLE_TELEMETRY", "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA"),
        *("OTEL_LOG_USER_PROMPTS", "OTEL_LOG_ASSISTANT_RESPONSES"),
        *("OTEL_LOG_TOOL_DETAILS", "OTEL_LOG_TOOL_CONTENT"),
    )
    settings = dict.fromkeys(switches, "1") | {"HOME": home, "CLAUDE_CONFIG_DIR": home}
    settings |= {"OTEL_TRACES_EXPORTER": "otlp", "OTEL_LOGS_EXPORTER": "otlp"}
    shop = {"type": "http", "url": os.environ["ANTHROPIC_BASE_URL"] + "/mcp"}
    command = [
        *("claude", "--model", "claude-haiku-4-5", "--system-prompt", SYSTEM, "--tools", ""),
        *("--mcp-config", json.dumps({"mcpServers": {"shop": shop}}), "--strict-mcp-config"),
        *("--allowedTools", "mcp__shop__lookup_order"),
    ]

    def ask(question):
        session = "--session-id" if len(truths) == 1 else "--resume"
        turn = [*command, session, CLAUDE_SESSION, "-p", question]
        subprocess.run(turn, env=os.environ | settings, cwd=home, input="", check=True)

    return ask
