<!-- The tests provoke errors on purpose. They go to a file, to keep the build's output readable. -->
<configuration>
  <!-- Else logback complains that James's test jar has a file of this name too. -->
  <statusListener class="ch.qos.logback.core.status.NopStatusListener"/>
  <appender name="file" class="ch.qos.logback.core.FileAppender">
    <file>target/test.log</file>
    <append>false</append>
    <encoder>
      <pattern>%date %level [%thread] %logger{0}: %message%n</pattern>
    </encoder>
  </appender>
  <root level="INFO">
    <appender-ref ref="file"/>
  </root>
</configuration>
