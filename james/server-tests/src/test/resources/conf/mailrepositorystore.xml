<mailrepositorystore>
  <mailrepositories>
    <mailrepository class="${sys:test.repository.class}">
      <protocols>
        <protocol>${sys:test.repositories}</protocol>
      </protocols>
    </mailrepository>
  </mailrepositories>
</mailrepositorystore>
