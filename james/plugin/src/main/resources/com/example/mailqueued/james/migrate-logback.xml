<!-- Without this, ActiveMQ's debug output would bury the migration's report. -->
<configuration>
  <appender name="console" class="ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder>
      <pattern>%level %logger{0}: %message%n%nopex</pattern>
    </encoder>
  </appender>
  <logger name="org.apache.activemq.broker.BrokerService" level="OFF"/>
  <root level="WARN">
    <appender-ref ref="console"/>
  </root>
</configuration>
