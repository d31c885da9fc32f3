import io.micrometer.common.KeyValue;
import io.micrometer.observation.ObservationFilter;
import java.util.List;
import java.util.Scanner;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.chat.client.advisor.MessageChatMemoryAdvisor;
import org.springframework.ai.chat.memory.ChatMemory;
import org.springframework.ai.chat.observation.ChatModelObservationContext;
import org.springframework.ai.content.Content;
import org.springframework.ai.observation.ObservabilityHelper;
import org.springframework.ai.tool.function.FunctionToolCallback;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;

@EnableAutoConfiguration
public class SpringAi {
    public record Order(String order_id) {}

    public record Status(String status) {}

    /** Spring AI itself puts no messages on spans, so applications add a filter like this. */
    @Bean
    public ObservationFilter content() {
        return context -> {
            if (context instanceof ChatModelObservationContext chat) {
                chat.addHighCardinalityKeyValue(texts("gen_ai.prompt", chat.getRequest().getInstructions()));
                if (chat.getResponse() != null) {
                    var reply = chat.getResponse().getResult().getOutput();
                    chat.addHighCardinalityKeyValue(texts("gen_ai.completion", List.of(reply)));
                }
            }
            return context;
        };
    }

    static KeyValue texts(String key, List<? extends Content> messages) {
        var texts = messages.stream().map(Content::getText).toList();
        return KeyValue.of(key, ObservabilityHelper.concatenateStrings(texts));
    }

    public static void main(String[] arguments) {
        var spring = SpringApplication.run(SpringAi.class, arguments);
        var lookup = FunctionToolCallback.builder("lookup_order",
                (Order order) -> new Status(order.order_id().equals("A-1042") ? "shipped" : "unknown"));
        var client = spring.getBean(ChatClient.Builder.class)
                .defaultSystem("You are the support assistant of Fernwick Homewares.")
                .defaultToolCallbacks(lookup.description("Look up an order.").inputType(Order.class).build())
                .defaultAdvisors(MessageChatMemoryAdvisor.builder(spring.getBean(ChatMemory.class)).build())
                .build();
        for (var lines = new Scanner(System.in); lines.hasNextLine(); System.out.println("done")) {
            try {
                client.prompt(lines.nextLine())
                        .advisors(advisor -> advisor.param(ChatMemory.CONVERSATION_ID, "sess-42"))
                        .call().content();
            } catch (RuntimeException error) {
                System.err.println(error);
            }
        }
    }
}
