import com.openai.client.okhttp.OpenAIOkHttpClient;
import com.openai.models.FunctionDefinition;
import com.openai.models.chat.completions.ChatCompletionCreateParams;
import com.openai.models.chat.completions.ChatCompletionToolMessageParam;
import dev.braintrust.instrumentation.openai.BraintrustOpenAI;
import io.opentelemetry.exporter.otlp.http.trace.OtlpHttpSpanExporter;
import io.opentelemetry.sdk.OpenTelemetrySdk;
import io.opentelemetry.sdk.trace.SdkTracerProvider;
import io.opentelemetry.sdk.trace.export.BatchSpanProcessor;
import java.util.List;
import java.util.Scanner;

public class BraintrustApp {
    public static void main(String[] arguments) {
        var endpoint = System.getenv("OTEL_EXPORTER_OTLP_ENDPOINT") + "/v1/traces";
        var exporter = OtlpHttpSpanExporter.builder().setEndpoint(endpoint).build();
        var spans = SdkTracerProvider.builder().addSpanProcessor(BatchSpanProcessor.builder(exporter).build());
        var telemetry = OpenTelemetrySdk.builder().setTracerProvider(spans.build()).build();
        var chats = BraintrustOpenAI.wrapOpenAI(telemetry, OpenAIOkHttpClient.fromEnv()).chat().completions();
        var request = ChatCompletionCreateParams.builder()
                .model("gpt-4o-mini")
                .addSystemMessage("You are the support assistant of Fernwick Homewares.")
                .addFunctionTool(FunctionDefinition.builder().name("lookup_order").build());

        for (var lines = new Scanner(System.in); lines.hasNextLine(); System.out.println("done")) {
            request.addUserMessage(lines.nextLine());
            var turn = telemetry.getTracer("shop").spanBuilder("turn")
                    .setAttribute("braintrust.metadata", "{\"session_id\": \"sess-42\"}").startSpan();
            try (var current = turn.makeCurrent()) {
                for (var wantsTools = true; wantsTools; ) {
                    var reply = chats.create(request.build()).choices().get(0).message();
                    var calls = reply.toolCalls().orElse(List.of());
                    request.addMessage(reply);
                    for (var call : calls) {
                        var shipped = call.asFunction().function().arguments().contains("A-1042");
                        request.addMessage(ChatCompletionToolMessageParam.builder()
                                .toolCallId(call.asFunction().id()).content(shipped ? "shipped" : "unknown").build());
                    }
                    wantsTools = !calls.isEmpty();
                }
            } catch (RuntimeException error) {
                System.err.println(error);
            } finally {
                turn.end();
            }
        }
    }
}
