//! The behaviours that every adapter must have, each written once and run over every protocol.
//!
//! A new adapter implements [`clients::Protocol`], and is added to [`clients::ALL`] and to the list below.

mod behaviours;
mod clients;
mod proxy;

/// Makes a module for each protocol, with a test for each behaviour.
macro_rules! conformance {
    ($($module:ident: $protocol:ident),*; $behaviours:tt) => {
        $(conformance!(@module $module, $protocol, $behaviours);)*
    };
    (@module $module:ident, $protocol:ident, [$($behaviour:ident),* $(,)?]) => {
        mod $module {
            $(
                #[test]
                fn $behaviour() {
                    super::behaviours::$behaviour(&super::clients::$protocol);
                }
            )*
        }
    };
}

conformance! {
    amqp: Amqp, amqp10: Amqp10, mqtt: Mqtt, stomp: Stomp, grpc: Grpc;
    [
        messages_reach_every_protocol_unchanged_and_in_order,
        confirmed_message_survives_a_crash,
        acknowledged_message_is_not_delivered_again_after_a_restart,
        unacknowledged_message_is_redelivered_after_a_lost_connection,
        silent_peer_is_closed_and_its_message_redelivered,
        connection_is_listed_and_an_operator_can_close_it,
        wrong_password_is_refused_and_logged,
        publishing_and_consuming_need_permission,
        message_over_the_size_limit_is_refused,
        large_messages_pass_through_a_small_memory_budget,
        topic_holds_a_message_until_its_delivery_time,
        tenants_take_turns_after_a_pause,
    ]
}

// They have no exchanges and no flag for a redelivery. `remoting/` and `stream_protocol/` test their ways of doing the rest.
conformance! {
    rocketmq: RocketMq, stream: Stream;
    [
        confirmed_message_survives_a_crash,
        acknowledged_message_is_not_delivered_again_after_a_restart,
        connection_is_listed_and_an_operator_can_close_it,
        wrong_password_is_refused_and_logged,
        publishing_and_consuming_need_permission,
        message_over_the_size_limit_is_refused,
        large_messages_pass_through_a_small_memory_budget,
    ]
}
