<?xml version="1.0"?>
<PhoronixTestSuite>
  <ResultsParser>
    <OutputTemplate>Packets received per second: #_RESULT_#</OutputTemplate>
  </ResultsParser>
</PhoronixTestSuite>
