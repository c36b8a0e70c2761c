# Publish and consume with only the grpc gem and what protoc generates. From the repository's root:
#
#   mkdir stubs && protoc -I proto --ruby_out=stubs --grpc_out=stubs \
#       --plugin=protoc-gen-grpc="$(command -v grpc_ruby_plugin)" proto/leveret/v1/*.proto
#   ruby -I stubs examples/grpc/generated/client.rb [HOST:PORT]

require "leveret/v1/messaging_services_pb"
require "leveret/v1/topology_services_pb"

V1 = Leveret::V1
QUEUE = "from-ruby"
LOGIN = { "authorization" => "Basic #{["guest:guest"].pack("m0")}" }

address = ARGV.fetch(0, "127.0.0.1:7672")
messaging = V1::Messaging::Stub.new(address, :this_channel_is_insecure)
topology = V1::Topology::Stub.new(address, :this_channel_is_insecure)
topology.declare_queue(V1::DeclareQueueRequest.new(name: QUEUE), metadata: LOGIN)

messages = (1..3).map do |n|
  properties = V1::Properties.new(headers: { "n" => V1::Value.new(int_value: n) })
  V1::Message.new(routing_key: QUEUE, body: "hello", properties: properties)
end
messaging.publish(V1::PublishRequest.new(messages: messages), metadata: LOGIN) # Raises unless all are confirmed.

begin
  messaging.publish(V1::PublishRequest.new(messages: [{ routing_key: "no-such-queue" }]), metadata: LOGIN)
rescue GRPC::FailedPrecondition
  puts "unroutable: FAILED_PRECONDITION"
end

requests = Thread::Queue.new
requests << V1::ConsumeRequest.new(subscribe: V1::Subscription.new(queue: QUEUE, limit: 3))
messaging.consume(Enumerator.produce { requests.pop or raise StopIteration }, metadata: LOGIN).each do |response|
  response.deliveries.each { |delivery| puts "#{delivery.body} #{delivery.properties.headers["n"].int_value}" }
  requests << V1::ConsumeRequest.new(settlements: [V1::Settlement.new(tags: response.deliveries.map(&:tag))])
  requests << nil if response.cancelled # The stream ends when the acks are committed.
end
